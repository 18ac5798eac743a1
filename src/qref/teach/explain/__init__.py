"""`qref explain`. Each kind of thing that it can tell of is a `topic.Topic`."""
