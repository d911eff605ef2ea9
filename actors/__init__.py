"""The live system: runs, their steps and the journal writer."""
