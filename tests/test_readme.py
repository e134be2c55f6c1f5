import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def test_every_command_and_the_python_example_run(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*words):
        options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
        done = subprocess.run(words, capture_output=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # This environment stands in for the one that make would install.
    make = ["make", "-f", ROOT / "Makefile", f"VENV={sys.prefix}"]
    make += [f"--assume-old={sys.prefix}/.has-{extra}" for extra in ("core", "test")]
    guide = (ROOT / "docs/guide.md").read_text("utf-8")
    run(sys.executable, "-c", re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])  # its files
    texts = pd.read_parquet(tmp_path / "messages.parquet", columns=["id", "text"])
    texts.to_csv(tmp_path / "tickets.csv", index=False)
    for line in "".join(blocks("sh")).splitlines():
        words = shlex.split(line, comments=True)
        if words == ["make", "test"]:
            assert "-m pytest" in run(*make, "--dry-run", "test")
        elif words == ["make", "demo"]:
            assert "accuracy" in run(*make, "demo")
        else:
            run(*words)
    example = "".join(blocks("python")) + "print(len(set(labels)), *new['label'])"
    (tmp_path / "example.py").write_text(example)
    assert run(sys.executable, "example.py") == "4 card\n"
    assert len((tmp_path / "answers.csv").read_text().splitlines()) == 1 + 700
    assert "Can I trust this run?" in (tmp_path / "report.html").read_text("utf-8")


def test_links_between_the_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
