"""The task and the tool that the example agents share."""

import random
import time
import uuid
from datetime import datetime

TASK = "Hold a room in Lisbon and one in Porto."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def hold_room(city: str) -> str:
    """Hold a hotel room in a city."""
    # Each call takes its own time, so parallel calls finish in no fixed order.
    time.sleep(random.uniform(0.01, 0.08))
    return f"{city}: hold {uuid.uuid4()} at {datetime.now().isoformat()}"
