import os
import random
import secrets
import uuid
from random import random as draw

import uuid_utils

import retape


@retape.tool
def roll():
    return [random.random() for _ in range(random.randrange(9))]


print(draw(), random.randint(1, 10**30), random.gauss(0, 1), random.sample(range(99), 5), random.randbytes(4))
print(random.Random().random(), random.SystemRandom().random(), secrets.token_hex(), secrets.choice("abcdef"))
print(os.urandom(9), uuid.uuid4(), uuid.uuid1(), uuid_utils.uuid7())
print({f"word {n}" for n in range(20)}, hash("text"))
random.seed(7)
assert random.random() == random.Random(7).random()
print(roll(), random.random())
print(retape.value("load", os.getloadavg), retape.value("pid", os.getpid))
