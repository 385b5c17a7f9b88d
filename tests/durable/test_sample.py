"""samples/order_fulfilment.py, launched as a user would."""

import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[2] / "samples" / "order_fulfilment.py"


@pytest.fixture
def shop(store_url):
    def shop(*arguments, status=0):
        command = [sys.executable, SAMPLE, "--store", store_url, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, bool(done.stderr)) == (status, bool(status)), done.stderr
        return (done.stdout + done.stderr).splitlines()

    return shop


def test_an_approved_order_is_charged_once_and_ships_once(shop):
    placed = shop("place", "o1", "40.00")
    assert placed[:3] == ["The payment gateway timed out"] * 2 + ["Charged 40.00"]
    assert sorted(placed[3:]) == ["Sent mail about o1", "Sent sms about o1", "o1 is WAITING"]
    assert shop("place", "o1", "40.00") == ["o1 is WAITING"]
    assert shop("approve", "o1") == ["ACCEPTED", "Shipped o1", "o1 is COMPLETE"]
    assert shop("approve", "o1") == ["DUPLICATE", "o1 is COMPLETE"]
    assert shop("history", "o1")[0].startswith("charge step 1 FAIL ConnectionError")
    assert shop("approve", "o2", status=1) == ["there is no run with the id 'o2'"]


@pytest.mark.parametrize("ending", ["reject", "cancel", "deadline"])
def test_any_other_order_is_refunded(shop, ending):
    if ending == "deadline":
        lines = shop("place", "o1", "9.50", "--approve-within", "0")
    else:
        lines = shop("place", "o1", "9.50") + shop(ending, "o1")
    assert lines[-2].startswith("Refunded 9.50 against receipt-") and lines[-1] == "o1 is CANCEL"
