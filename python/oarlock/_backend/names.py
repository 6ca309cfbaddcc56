"""The names by which Triton knows our binaries and targets."""

BINARY_EXT = "oarlock"
# The `arch` of a target whose binary is the text that our compiler reads. Ops compile that for several levels.
TEXT_ONLY = "oarlock-text"
