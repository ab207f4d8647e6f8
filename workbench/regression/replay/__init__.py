"""Recorded tool results and model replies in place of live ones. What has no recording is refused."""

from spanloom.workbench.regression.replay.interception import replaying
from spanloom.workbench.regression.replay.player import MissingRecording, Player, Rules

__all__ = ["MissingRecording", "Player", "Rules", "replaying"]
