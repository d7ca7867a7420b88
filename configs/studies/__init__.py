"""The studies that `mdm study --config NAME` knows."""
