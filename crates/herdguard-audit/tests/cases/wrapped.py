import httpx

from shop.net import requests

requests.get("https://shop.example")
httpx.get("https://shop.example", timeout=None)  # expect: no-timeout
