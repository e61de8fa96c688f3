"""The engine's limits and delays, each with its reason. Times are in seconds."""

# The watchdog samples threads this often, and its own thread ends after this many samples with nothing to watch.
SAMPLE_PERIOD = 0.004
IDLE_SAMPLES = 50
# How long a running thread may be blocked, and how long it may compute, before the gate goes on without it.
# They are short while recording, so that the program is hardly slowed down.
SHORT_BOUNDS = (0.02, 0.25)
# They are long on replay, where the session shows that the thread did settle.
LONG_BOUNDS = (1.0, 5.0)
# A busy machine can take this long to start a thread.
LONGEST_SHORT_WAIT = 3.0
# A thread that uses less than this share of a CPU is only polling, as a server's does, and counts as blocked.
POLLING_SHARE = 0.03

# A loop that never settles gets a turn after this many callbacks, or after a few if they take longer than this.
MOST_TICKS = 256
FEWEST_TICKS = 8
LONGEST_TICKING = 0.05
# On replay, a loop that settled in the recording is given this many callbacks to do so again.
TICKS_TO_SETTLE = 100_000
# A trial may have set it polling, and so gives it fewer.
TICKS_IN_A_TRIAL = 4096

# A replay in which nothing runs waits this long before it relaxes the recorded order, and this long before it fails.
GRACE = 0.1
PATIENCE = 2.0
# It ends this many sleeps that the recording lacks before it concludes that a recorded turn will not come.
SLEEPS_BEFORE_SKIPPING = 20

# A trial has hung if it ends this many sleeps with no call between them, or makes one call this many times more.
MOST_IDLE_SLEEPS = 10_000
MOST_REPEATS = 200
# So has one that uses this much more CPU time between two calls than its recording can explain.
MOST_COMPUTING = 5.0

# Events that end no effect may stay uncommitted this long, so that a fast stream costs few commits.
UNCOMMITTED = 0.05
# Chunks that arrive within this time may share an event.
BURST = 0.005
