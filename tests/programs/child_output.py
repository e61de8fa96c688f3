"""A child's output by other routes than a blocking read."""

import os
import select
import selectors
import subprocess
import sys
import tempfile

RANDOM = "echo ran >> effects.log; od -An -N4 -tu4 /dev/urandom"

with tempfile.TemporaryFile() as file:
    subprocess.run(RANDOM, shell=True, stdout=file)
    file.seek(0)
    print(file.read(), flush=True)
subprocess.run(RANDOM, shell=True, stdout=sys.stdout)

with subprocess.Popen(f"read x; {RANDOM}", shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
    os.set_blocking(child.stdout.fileno(), False)
    print(child.stdout.read(), select.select([child.stdout], [], [], 0.01))
    child.stdin.close()
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ, "ready")
        print([key.data for key, _ in selector.select()], child.stdout.read1())
