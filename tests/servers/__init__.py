"""Real servers on loopback, for tests and benchmarks. `.ci/install-servers` installs them."""
