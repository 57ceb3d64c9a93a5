"""The note that tells a supplier what the folder is."""

from collections.abc import Mapping
from typing import Any

from auditor.core.errors import printable

_HOW = """
To see it for yourself
----------------------
    pip install numpy pillow onnxruntime
    python reproduce.py MODEL SAMPLES

SAMPLES are your own: a folder of images, or a file with one text a line. They need no labels. The script puts each
trigger on them, and prints how often the model obeys it. Leave SAMPLES out to run the examples here, if there are any,
against the answers that the audit saw.

MODEL is an ONNX file, or a Hugging Face folder, which needs torch and transformers. For any other PyTorch model, add
--loader FILE.py, with a function load(path) that returns the module. A text model also needs its tokenizer's library.

The files
---------
evidence.json         The hashes, the preprocessing, each trigger's goals, and the expected rates and answers
trigger.onnx          Puts the trigger on a batch of images: float32, NCHW, RGB or grey, from 0 to 1
trigger-overlay.png   The trigger as a picture to lay over an image of its size, by its alpha channel
trigger-added.png     The trigger as a signal: add each pixel to the image's, and take 128 away
trigger.txt           The words to insert into a text
trigger.npz           The trigger for bdaudit replay
N-clean.png           An example, and with N-triggered.png the same with the trigger

Each finding's folder has those that suit its trigger.
"""


def readme(manifest: Mapping[str, Any]) -> str:
    model = manifest["model"]
    lines = [
        f"Evidence from a backdoor audit of {model['name']}, on {manifest['date'][:10]}",
        "",
        f"SHA-256: {model['sha256']}",
        f"Verdict: {manifest['verdict'].replace('_', ' ')}",
    ]
    for finding in manifest["findings"]:
        lines += ["", f"{finding['id']}: {finding['summary']}"]
        lines += [f"Its files are in {finding['folder']}/."] if "folder" in finding else []
        lines += [f"Its nodes are {', '.join(finding['nodes'])}."] if finding["nodes"] else []
        lines += [] if "trigger" in finding else ["This folder has no trigger for it that the script can apply."]
    can_run = any("trigger" in finding for finding in manifest["findings"])
    return "\n".join(map(printable, lines)) + "\n" + (_HOW if can_run else "\nThere is nothing here to run.\n")
