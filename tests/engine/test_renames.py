"""Code that is renamed or moved still gets what was recorded for it, and code that is added does not."""

PROGRAM = """
import asyncio, contextlib, dataclasses, time, uuid, retape

@dataclasses.dataclass
class Receipt:
    number: str

class Refused(Exception):
    pass

@retape.tool
def send(number, at):
    if at is None:
        raise Refused
    return Receipt(number)

@retape.tool
async def never():
    await asyncio.sleep(60)

def new_number():
    return uuid.uuid4().hex

async def order():
    number = new_number()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(never(), 0.01)
    assert send(number, time.time()) == Receipt(number)

async def orders():
    await asyncio.gather(order(), order())

# added
asyncio.run(orders())
try:
    send(new_number(), None)
except Refused:
    print("refused")
"""


def test_readings_and_classes_follow_renamed_and_moved_code(project):
    project.write("agent.py", PROGRAM)
    recorded = project.record()
    project.write("shop.py", PROGRAM.replace("order", "purchase").replace("new_number", "fresh_number"))
    project.write("agent.py", "import shop")
    project.same_again(recorded, "--exact")


def test_added_code_takes_no_other_functions_readings(project):
    project.write("agent.py", PROGRAM.replace("# added", "first = new_number()\nsend(first, 1)\nsend(first, 2)"))
    project.record()
    project.edit("agent.py", "first = new", "def other():\n    return uuid.uuid4().hex\nsecond = other()\nfirst = new")
    project.replay()
    project.edit("agent.py", "send(first, 2)", "send(second, 2)")
    assert project.diverges()[0][0]["path"] == "arguments.number"
