"""Callbacks with which tests steer other processes. Each test copies this file to its folder, as a user's local module."""

import os
import time
from pathlib import Path

import torch as th
from stable_baselines3.common.callbacks import BaseCallback

HELD_FROM_STEP = 70


class Hold(BaseCallback):
    """While a folder ``held`` exists, write the process id there and crawl. Signals and checkpoints still work."""

    def _on_training_start(self):
        print(f"Training with {th.get_num_threads()} thread from step {self.model.num_timesteps}")

    def _on_step(self):
        if self.model.seed == 13:
            raise RuntimeError("the simulator\nis on fire")
        if self.num_timesteps >= HELD_FROM_STEP and Path("held").is_dir():
            Path("held", str(os.getpid())).touch()
            time.sleep(1)
        return True


class Meet(BaseCallback):
    """Wait until two processes are each inside a trial."""

    def _on_step(self):
        Path(f"met-{os.getpid()}").touch()
        deadline = time.monotonic() + 240
        while len(list(Path().glob("met-*"))) < 2:
            if time.monotonic() > deadline:
                raise TimeoutError("The other worker did not come.")
            time.sleep(0.1)
        return True
