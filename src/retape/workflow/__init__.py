"""Event-sourced workflows: typed events, pure handlers, and agents whose calls are recorded with them."""

from retape.timeline.tape import Tape
from retape.timeline.typed import AgentError, HandlerError, UserInput, WorkflowEvent, event
from retape.workflow.chat import ChatAgent
from retape.workflow.execution import Result
from retape.workflow.flow import Workflow

__all__ = [
    "AgentError",
    "ChatAgent",
    "HandlerError",
    "Result",
    "Tape",
    "UserInput",
    "Workflow",
    "WorkflowEvent",
    "event",
]
