"""The surrogate and learn stages: what an attack optimises once, for all rates and victims."""

from dataclasses import dataclass

from orchestrator.context import Context
from orchestrator.graph import Job
from orchestrator.keys import Key, Keying
from orchestrator.stages.data import Data, ImageSet
from orchestrator.stages.training import BACKWARD_FACTOR, StoredModel, starting_model, trained_model
from orchestrator.storage.digests import Stamped
from orchestrator.storage.store import Artifact
from workers.attacks.learnt import Attacker, LearntAttack, attackers_model, surrogate_seed
from workers.disk_use import DiskUse

YARDSTICK = "fastnet"
"""The network by whose passes an attack without a surrogate is measured."""


@dataclass(frozen=True)
class Learn(Job):
    attack: LearntAttack
    target: int | None
    class_count: int
    train: ImageSet
    surrogate: StoredModel | None
    seed: int
    mirrors: bool
    files: Stamped

    def identity(self, keying: Keying) -> object:
        unread = self.attack.not_learnt_from
        own = keying.describe(self.attack, (*unread, "target")), None if "target" in unread else [self.target]
        return own, keying.of([self.class_count, self.train, self.surrogate, self.seed, self.mirrors])

    def run(self, context: Context) -> Artifact:
        surrogate, train = self.surrogate.build(context) if self.surrogate else None, self.train.open(context)
        where = context.device, surrogate, self.mirrors, context.report
        learnt = self.attack.learnt(Attacker(train, self.target, self.class_count, self.seed, *where))
        self.files.verify()
        return Artifact(learnt)


def add_learning(data: Data, attack: LearntAttack, seed: int, about: str) -> Key:
    graph, train, classes, surrogate = data.graph, data.part("train"), data.info.classes, None
    if options := attack.surrogate_model(data.info.shape):
        options = options if data.dataset.mirrors else options.without_flips()
        surrogate = starting_model(graph, options, classes, surrogate_seed(seed))
        if options.epochs:
            surrogate = trained_model(graph, surrogate, train, f"{data.name}, seed {seed}: surrogate", "surrogate")
    files = Stamped.now(file for option, file in attack.files().items() if option != "surrogate_weights")
    job = Learn(attack, attack.target_class(classes), len(classes), train, surrogate, seed, data.dataset.mirrors, files)
    yardstick = surrogate or starting_model(graph, attackers_model(YARDSTICK, data.info.shape), classes, seed)
    work = yardstick.work(BACKWARD_FACTOR * attack.learning_passes(data.info), DiskUse())
    return graph.add("learn", job, about, kind="train", reads=() if files.files else None, **work)
