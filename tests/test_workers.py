import subprocess
import sys


def test_a_worker_can_start_without_waiting_for_torch():
    code = "import sys, ndf.training.workers; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
