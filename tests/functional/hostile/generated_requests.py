"""Schemathesis's hooks."""

import urllib.parse

import schemathesis


@schemathesis.hook
def filter_case(context, case):
    """Leave out requests beyond the limit of a request line, which never reach the API."""
    parts = (case.query, case.path_parameters)
    return sum(len(urllib.parse.quote(repr(each))) for each in parts) < 3000
