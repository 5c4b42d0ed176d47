def pytest_itemcollected(item):
    """The tests here restore what a release stored, and migrate it themselves."""
    item.add_marker("empty_database")
