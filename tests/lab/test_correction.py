"""A candidate of 16 changes, one of which hides the root disk. The model's guess is scripted."""

import json

import pytest

from autoosd.lab import disk
from autoosd.lab.lab import Lab
from autoosd.lab.rig import Watch, ready_board
from tests.fake_llm import completion
from tests.lab.conftest import own_lab_dir

CULPRIT = "cmdline:pci=off"
TRY = """
printf 'CONFIG_%s=y\\n' CRC4 CRC7 CRC8 CRC_ITU_T >/fragment
autoosctl try --fragment /fragment --cmdline 'nohz=off skew_tick=1 rcupdate.rcu_expedited=1
    threadirqs slub_min_objects=32 tsc=nowatchdog rcutree.use_softirq=0 thash_entries=4096
    uhash_entries=1024 printk.time=1 log_buf_len=1M pci=off'
"""
# As on most boards, the kernel waits for its root. That also spares the counted clock a busy loop.
SET_UP = f"""
autoosctl stop
boots_with rootwait
setting 'llm = {{base_url = "http://{disk.LLM_ADDRESS}/v1", model = "scripted"}}'
"""
# If the hold came too late, a reboot cuts this short, and it is run again at home.
AT_HOME = """
if grep -q autoosd /proc/cmdline || [ -e /run/autoosd/lease ]; then sleep infinity; fi
systemctl is-system-running --wait
"""


def ask(watch, command):
    return json.loads(watch.run(f"autoosctl {command} --json"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("guess", "most_boots"), [(CULPRIT, 3), ("CONFIG_CRC8=y", 7)], ids=["right", "wrong"]
)
def test_the_culprit_is_found_and_never_tried_again(model, guess, most_boots):
    model.respond = lambda request: completion(json.dumps({"suspects": [guess]}))
    rig, plan = ready_board(Lab(own_lab_dir("correction")), "i6300esb", False, print)
    plan.llm_url = model.url
    logs = rig.run_dir(plan.board) / f"at-most-{most_boots}"
    logs.mkdir(exist_ok=True)
    with rig.powered(plan, print, throwaway=logs) as guest:
        watch = Watch(guest, logs / "watch.log")
        watch.run(f"systemctl is-system-running --wait\n{SET_UP}\n{TRY}")
        watch.wait_for("failed through pci=off; 15 of its 16 changes go on", patience=7200)
        boots = sum("jumping into the candidate" in line for line in watch.history)
        watch.run("systemd-run --quiet lab-hold")  # the rest is an ordinary trial
        watch.wait_for("waiting to reboot|jumping into the stock")
        rest = ask(watch, "trials")["trials"][-1]
        assert (rest["purpose"], rest["corrects"], len(rest["changes"])) == ("gain", 3, 15)
        watch.run("autoosctl stop || true")
        watch.run(f"{AT_HOME}\n{TRY}")
        watch.wait_for("not trying pci=off: .*lesson 1")
        watch.wait_for("jump")
        again = ask(watch, "status")
        assert [refusal["change"]["knob"] for refusal in again["refused"]] == ["cmdline:pci"]
        lesson = ask(watch, "lessons")["lessons"][0]
        print(watch.run("autoosctl trials; autoosctl exchanges 1"), f"{boots} candidate boots")
    assert (lesson["finding"], lesson["changes"]) == ("fails", [CULPRIT])
    assert boots <= most_boots
    assert len(model.requests) == 1
