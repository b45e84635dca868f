"""What the long benchmarks share: progress, results that outlive a run, and a clean exit."""

import json
import sys
import time

from autoosd.errors import EXPECTED, explain
from autoosd.host import files


def say(line):
    print(f"{time.strftime('%T')}  {line}", file=sys.stderr, flush=True)


def kept(path, work, *arguments):
    if not path.exists():
        say(f"{path.stem}...")
        files.write_text(path, json.dumps(work(*arguments)))
    return json.loads(path.read_text())


def exit_with(main):
    try:
        sys.exit(main())
    except EXPECTED as error:
        sys.exit(str(explain(error)))
