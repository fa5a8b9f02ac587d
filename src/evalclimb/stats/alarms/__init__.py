"""Whether a score has fallen: the permutation test, the nightly rule and the rule of the accepted level."""
