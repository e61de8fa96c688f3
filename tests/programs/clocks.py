import datetime
import pickle
import sched
import time
from time import perf_counter, sleep

import pydantic


class Note(pydantic.BaseModel):
    made: datetime.datetime = pydantic.Field(default_factory=datetime.datetime.now)
    tick: float = pydantic.Field(default_factory=time.monotonic)


class Timed:
    clock = time.monotonic


print(time.time(), time.time_ns(), time.monotonic(), time.monotonic_ns(), perf_counter(), time.perf_counter_ns())
print(time.process_time(), time.thread_time(), time.clock_gettime(time.CLOCK_MONOTONIC), Timed().clock())
print(time.clock_gettime_ns(time.CLOCK_REALTIME), time.localtime(), time.gmtime(), time.ctime(), time.asctime())
print(datetime.datetime.now(), datetime.datetime.now(datetime.UTC), datetime.date.today(), time.strftime("%c %Z"))
print(Note(), type(datetime.datetime.now()) is datetime.datetime, pickle.loads(pickle.dumps(sleep)) is time.sleep)

deadline, polls = time.monotonic() + 0.1, 0
while time.monotonic() < deadline:
    polls += 1
    sleep(0.003)
print("polled", polls)

scheduler = sched.scheduler()
scheduler.enter(0.02, 1, lambda: print("scheduled", time.time()))
scheduler.run()
