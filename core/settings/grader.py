"""The `grader` section."""

from typing import Literal

from .base import Section


class ExactSettings(Section):
    type: Literal["exact"]


GraderSettings = ExactSettings
