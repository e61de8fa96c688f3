"""Tools behind decorators, under a redirected stdout, thrown into, and wrongly called."""

import asyncio
import contextlib
import functools
import io
import traceback
import uuid

import retape


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def side_effect():
    with open("effects.log", "a") as file:
        file.write("ran\n")
    return uuid.uuid4()


@retape.tool
@logged
async def decorated():
    return side_effect()


@retape.tool
def lazy():
    return (side_effect() for _ in range(2))


@contextlib.contextmanager
@retape.tool
def transaction():
    try:
        yield side_effect()
    except ValueError:
        print("rolled back")


@retape.tool
def run(code):
    exec(code)


print(asyncio.run(decorated()), list(lazy()))
with transaction():
    raise ValueError
with contextlib.redirect_stdout(io.StringIO()) as captured:
    run("print(uuid.uuid4())")
print(len(captured.getvalue()), captured.getvalue().strip())
try:
    run(source="")
except TypeError as error:
    assert "unexpected keyword" in str(error)
try:
    run("1 / 0")
except ZeroDivisionError:
    print(retape.tool(len)(traceback.format_exc()))
