"""Shells that stay open: through pipes, through a terminal, and shared with a tool."""

import asyncio
import os
import pty
import select
import signal
import subprocess
import threading
from subprocess import PIPE

import pexpect

import retape

RANDOM = "echo ran >> effects.log; od -An -N4 -tu4 /dev/urandom"
THREE = b"printf 'a%s\\nb%s\\nc%s\\n' $$ $$ $$\n"

shell = subprocess.Popen(["sh"], stdin=PIPE, stdout=PIPE)
os.write(shell.stdin.fileno(), f"{RANDOM}\n".encode())
poller = select.poll()
poller.register(shell.stdout, select.POLLIN)
print([os.read(fd, 99) for fd, _ in poller.poll(30_000)], poller.poll(1))


@retape.tool
def next_line(command=b""):
    shell.stdin.write(command)
    shell.stdin.flush()
    return shell.stdout.readline()


print(next_line(THREE), shell.stdout.readline(), next_line())
shell.stdin.write(THREE)
shell.stdin.flush()
print(shell.stdout.readline(), next_line(), shell.stdout.readline())
shell.stdin.write(b"exit 3\n")
shell.stdin.close()
print(os.waitpid(shell.pid, 0), shell.wait())
others = [subprocess.Popen(["sh", "-c", f"exit {code}"]) for code in (4, 5)]
print(os.wait(), os.wait4(-1, 0)[:2], [other.wait() for other in others])

sleeper = subprocess.Popen(["sleep", "60"])
threading.Timer(0.05, lambda: sleeper.poll() or sleeper.kill()).start()
print(sleeper.wait(30))

own, other = pty.openpty()
child = subprocess.Popen(["sh", "-c", f"read x; echo $x; {RANDOM}"], stdin=other, stdout=other)
os.close(other)
os.write(own, b"hello\n")
output = b""
try:
    while select.select([own], [], [], 30)[0]:
        output += os.read(own, 1024)
except OSError as error:
    print(output, error.errno, child.wait())
os.close(own)

reader, writer = os.pipe()
subprocess.run(RANDOM, shell=True, stdout=writer)
os.close(writer)
with os.fdopen(reader) as file:
    print(file.readlines())

for use_poll in (False, True):
    terminal = pexpect.spawn("sh", env={**os.environ, "PS1": "ready>"}, encoding="utf-8", use_poll=use_poll)
    terminal.expect("ready>")
    terminal.sendline(RANDOM)
    terminal.expect("ready>")
    print(repr(terminal.before), terminal.expect(["never", pexpect.TIMEOUT], timeout=0.01), terminal.getecho())
    terminal.sendeof() if use_poll else terminal.kill(signal.SIGKILL)
    print(terminal.expect(pexpect.EOF), terminal.wait(), terminal.isalive())
    terminal.close()
print(pexpect.run(f"sh -c '{RANDOM}'", withexitstatus=True))
left_open = pexpect.spawn("cat")


async def main():
    shell = await asyncio.create_subprocess_exec("sh", stdin=PIPE, stdout=PIPE)

    @retape.tool
    async def ask(command=b""):
        shell.stdin.write(command)
        return await shell.stdout.readline()

    print(await ask(THREE), await shell.stdout.readline(), await ask())
    print(await shell.communicate(f"{RANDOM}\n".encode()))

    terminal = pexpect.spawn("sh", ["-c", RANDOM])
    print(await terminal.expect(r"\d+\r", async_=True), terminal.after)

    with open("child.txt", "w") as file:
        await (await asyncio.create_subprocess_shell(RANDOM, stdout=file)).wait()
    with open("child.txt") as file:
        print(file.readlines())


asyncio.run(main())
