# /// script
# requires-python = ">=3.11"
# dependencies = ["smolagents[openai]==1.26.0", "httpx"]
# ///
"""One question for smolagents' stock CodeAgent: `smol_agent.py SOCKET MODEL QUESTION`.

It executes what the model writes, so only sides.py starts it, inside bubblewrap.
"""

import contextlib
import json
import os
import subprocess
import sys

import httpx
from smolagents import CodeAgent, OpenAIModel, tool

STEPS = 4
TOKENS = 400  # in one reply
OUTPUT = 2000  # characters of one observation


@tool
def shell(command: str) -> str:
    """Runs a shell command in the current folder, and returns its output.

    Args:
        command: The command line, such as "ls -l".
    """
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=20)
    return (done.stdout + done.stderr)[:OUTPUT]


def main(socket: str, name: str, question: str) -> None:
    client = httpx.Client(transport=httpx.HTTPTransport(uds=socket), timeout=None)
    model = OpenAIModel(
        name,
        api_base="http://localhost/v1",
        api_key="none",
        client_kwargs={"http_client": client, "timeout": 3600},
        temperature=0,
        max_tokens=TOKENS,
        extra_body={"chat_template_kwargs": {"enable_thinking": False}},  # as hotgraph asks
    )
    agent = CodeAgent(
        [shell],
        model,
        max_steps=STEPS,
        additional_authorized_imports=["*"],
        executor_kwargs={"additional_functions": {"open": open}},
        max_print_outputs_length=OUTPUT,
    )
    # It is told what an `ls` shows, since it has no other way to know that there are files.
    files = ", ".join(sorted(os.listdir()))
    task = f"{question}\nFind out from the files in the current folder: {files}"
    with contextlib.redirect_stdout(sys.stderr):
        run = agent.run(task, return_full_result=True)
    steps = [
        str(step[key])
        for step in run.steps
        for key in ("model_output", "observations", "error")
        if step.get(key)
    ]
    warnings = [run.state] * (run.state != "success")
    print(json.dumps({"text": str(run.output), "warnings": warnings, "transcript": steps}))


if __name__ == "__main__":
    main(*sys.argv[1:])
