"""The parts of the soak: traffic, a faulty API, faults of the machine, and the judge."""
