import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_module_and_claims_one_name():
    expected = set()
    for folder, home in (
        ("auditor", "auditor"),
        ("templates", "auditor/templates"),
        ("sample_models", "auditor/sample_models"),
    ):
        copy = Path(shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__", ".*")))
        expected |= {f"{home}/{path.relative_to(copy).as_posix()}" for path in copy.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
