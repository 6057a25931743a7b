"""Submit, follow and stop jobs over the Ray Jobs API."""

import logging
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ray.exceptions import RayError
from ray.job_submission import JobStatus, JobSubmissionClient

from workers.errors import InputError

ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
POLL_SECONDS = 1
PATIENCE_SECONDS = 120


@contextmanager
def _explaining(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, RayError) as error:
        raise InputError(f"cannot {action}: {str(error).strip()}") from error


class Jobs:
    def __init__(self, address: str | None) -> None:
        self.address = address or next(filter(None, map(os.environ.get, ADDRESS_VARIABLES)), None)
        if not self.address:
            raise InputError("give the cluster's Jobs URL, such as http://HEAD:8265, with --address or RAY_ADDRESS")
        # Ray lets these variables override an address that is given outright.
        os.environ[ADDRESS_VARIABLES[0]] = self.address
        logging.disable(logging.INFO)
        with _explaining(f"reach the Ray Jobs API at {self.address}"):
            self._client = JobSubmissionClient(self.address)

    def submit(self, entrypoint: str, working_folder: Path) -> str:
        with _explaining("submit the job"):
            return self._client.submit_job(
                entrypoint=entrypoint,
                submission_id=f"patchsweep-{secrets.token_hex(6)}",
                runtime_env={"working_dir": str(working_folder)},
            )

    def stop(self, job: str) -> bool:
        """Whether it was still running."""
        with _explaining(f"stop job {job}"):
            return self._client.stop_job(job)

    def follow(self, job: str, write: Callable[[str], None]) -> int:
        """Pass on the job's output from its start to its end. Returns its exit status."""
        with _explaining(f"find job {job}"):
            self._client.get_job_info(job)
        shown, heard_at = 0, time.monotonic()
        while True:
            try:
                info = self._client.get_job_info(job)
                output = self._client.get_job_logs(job)
            except (OSError, RuntimeError) as error:
                if time.monotonic() - heard_at > PATIENCE_SECONDS:
                    raise OSError(f"lost touch with {self.address}; job {job} may still be running") from error
            else:
                write(output[shown:])
                shown, heard_at = len(output), time.monotonic()
                if info.status == JobStatus.SUCCEEDED:
                    return 0
                if info.status == JobStatus.STOPPED:
                    write(f"Job {job} was stopped. Submit the spec again to resume it.\n")
                    return 130
                if info.status == JobStatus.FAILED:
                    if info.driver_exit_code not in (1, 2):
                        write(f"Job {job} died: {(info.message or '').partition(', last available logs')[0]}\n")
                    return 2 if info.driver_exit_code == 2 else 1
            time.sleep(POLL_SECONDS)
