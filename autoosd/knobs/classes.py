"""What each class of change means for the user."""

from autoosd.knobs.kind import Risk

CLASSES: dict[Risk, str] = {
    "free": "costs at most memory, power, or speed elsewhere",
    "feature": "gives up a feature, so it is tried only where nothing uses that",
    "defence": "lowers a security defence, so it is tried only if you allow that",
    "data": "risks data, so it is never tried",
    "reserved": "could keep the machine from returning to stock, so it is never tried",
    "unclassified": "has no known class, so it is promoted only with --approve",
}
