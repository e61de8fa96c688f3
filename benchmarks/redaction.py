"""What redaction misses, what it takes by mistake, and what it costs. Usage: redaction.py FOLDER_OF_TRANSCRIPTS [-v]

Made-up secrets are planted between the folder's own texts. `-v` lists each value that goes from the untouched files.
"""

import json
import random
import sys
from collections import Counter
from pathlib import Path
from time import process_time

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.planted import planted

from retape.model.manifest import Redaction
from retape.model.redaction import Redactor
from retape.model.redaction.texts import as_text

paths = [path for path in sorted(Path(sys.argv[1]).glob("*/**/*.*")) if path.is_file() and path.suffix != ".txt"]
files = {path: as_text(path.read_bytes()) for path in paths}
lines = [line for text in files.values() for line in text.splitlines() if 40 < len(line) < 2000]

missed, tried, draw = Counter(), 0, random.Random(0)
for seed in range(10):
    for name, text, secret in planted(seed):
        around = f"{draw.choice(lines)}\n{text}\n{draw.choice(lines)}"
        for form in (around, json.dumps({"output": around})):
            tried += 1
            missed[name] += secret in Redactor(Redaction()).text(form)
print(f"missed {missed.total()} of {tried} in {len(missed)} carriers: {dict(+missed)}")

hits, start = {}, process_time()
for path, text in files.items():
    for span in Redactor(Redaction()).spans(text):
        hits.setdefault(text[span.start : span.end], (path.name, text[max(span.start - 40, 0) : span.start]))
size = sum(map(len, files.values())) / 1e6
print(f"{len(hits)} values go from {len(files)} files of {size:.1f} MB, at {size / (process_time() - start):.0f} MB/s")
if "-v" in sys.argv:
    for value, (name, before) in hits.items():
        print(f"  {name}: {before!r} {value[:60]!r}")
