import os
import select
import signal
import subprocess
from subprocess import PIPE, STDOUT

RANDOM = "echo ran >> effects.log; od -An -N4 -tu4 /dev/urandom"

print(subprocess.run(RANDOM + "; echo oops >&2; exit 3", shell=True, capture_output=True))
print(
    subprocess.check_output(["sh", "-c", f"cat; {RANDOM}"], input="héllo\r\n", text=True), subprocess.getoutput(RANDOM)
)
print("before", flush=True)
print(os.system(RANDOM + "; exit 2"), subprocess.call(RANDOM, shell=True), os.popen(RANDOM).read())

for command, options in [(["no-such-program"], {}), (["false"], {"check": True}), (["sleep", "60"], {"timeout": 0.1})]:
    try:
        subprocess.run(command, capture_output=True, **options)
    except (OSError, subprocess.SubprocessError) as error:
        print(type(error).__name__, getattr(error, "errno", None), getattr(error, "returncode", None))

with subprocess.Popen(
    ["sh", "-c", f"while read x; do echo $x; {RANDOM}; done"],
    stdin=PIPE,
    stdout=PIPE,
    stderr=STDOUT,
    text=True,
    bufsize=1,
) as chat:
    for word in ("one", "two"):
        print(word, file=chat.stdin)
        print(chat.stdout.readline(), chat.stdout.readline(), chat.poll())
print(chat.returncode, chat.pid)

first = subprocess.Popen(RANDOM, shell=True, stdout=PIPE)
second = subprocess.Popen(["tr", "0-9", "a-j"], stdin=first.stdout, stdout=PIPE)
first.stdout.close()
print(second.communicate(), first.wait())

with subprocess.Popen(RANDOM, shell=True, stdout=PIPE) as raw:
    select.select([raw.stdout], [], [])
    print(os.read(raw.stdout.fileno(), 100))

sleeper = subprocess.Popen(["sleep", "60"], start_new_session=True)
os.killpg(os.getpgid(sleeper.pid), signal.SIGTERM)
print(sleeper.wait())
print(len(subprocess.run(["cat"], input=b"x" * 1_000_000, stdout=PIPE).stdout))
