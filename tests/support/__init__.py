"""What tests of several folders share: inputs, planted bugs, and ways to run a backend."""
