"""Spends caps to their end and measures what metering costs, with each figure beside its target.

`litellm` is played if `litellm` is on PATH, and `portkey` if `gateway` (@portkey-ai/gateway) is.
Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

from figures import main
from spending import caps, cpu, gateways, llama

if __name__ == "__main__":
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--before", type=Path, help="an earlier binary, for `unmetered`")
    options.add_argument(
        "--gguf", type=Path, help="a chat model, for `llama`, which needs llama-server"
    )
    given, _ = options.parse_known_args()

    workloads = {**caps.WORKLOADS, **cpu.WORKLOADS}
    if given.before:
        workloads["unmetered"] = partial(cpu.against_earlier, given.before.resolve())
    if shutil.which("litellm"):
        workloads["litellm"] = gateways.against_litellm
    if shutil.which("gateway"):
        workloads["portkey"] = gateways.against_portkey
    if given.gguf:
        workloads["llama"] = partial(llama.count_tokens, given.gguf.resolve())
    main(__doc__, workloads, jobs=1, run_alone=workloads, parents=[options])
