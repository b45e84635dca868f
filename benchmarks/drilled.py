"""A lab board that has passed the drill, for benchmarks that run on copies of it."""

from autoosd.lab.rig import Watch
from benchmarks.running import say


def drilled_board(lab, plan, equip):
    """Make the board's disk and run the drill on it, unless that has been done."""
    folder = lab.run_dir(plan.board)
    if not (folder / "ready").exists():
        lab.prepare(plan, say, equip)
        with lab.powered(plan, say) as guest:
            watch = Watch(guest, folder / "watch.log")
            watch.run("systemctl is-system-running --wait; autoosctl drill")
            watch.wait_for("finished: the drill has passed", patience=3600)
            guest.power_off()
        (folder / "ready").touch()
