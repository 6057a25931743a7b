import os

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
