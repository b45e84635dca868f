"""The explicit predictor: rules for bash, GNU coreutils and a few system programs."""
