"""Messages from a broker and text from a pipe."""

from ewabeam_jobs.reading.messages import read_messages, survey_messages
from ewabeam_jobs.reading.pipe import TextStream

__all__ = ["TextStream", "read_messages", "survey_messages"]
