"""A mock API, a guard launcher and clients, shared by the benchmarks and the tests."""
