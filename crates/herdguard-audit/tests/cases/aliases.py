import requests as rq
import tenacity as tn
from requests import get
from requests import put as store
from tenacity import retry as again

from .requests import head

rq.get("https://shop.example")  # expect: no-timeout
get("https://shop.example")  # expect: no-timeout
store("https://shop.example")  # expect: no-timeout
get("https://shop.example", timeout=3)
head("https://shop.example")


def shadowed(rq, get):
    return rq.get("name") or get("name")


@tn.retry  # expect: unbounded-retry no-backoff
def orders(url):
    return rq.get(url, timeout=3)


@again  # expect: unbounded-retry no-backoff
def invoices(url):
    return get(url, timeout=3)
