"""One file a study: inputs to a Result. The steps that studies share are in `steps`."""
