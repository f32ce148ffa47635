"""What a request costs in the guard and in other proxies."""
