import time


def eventually(holds, patience=60):
    give_up = time.monotonic() + patience
    while not holds():
        assert time.monotonic() < give_up, "it never came true"
        time.sleep(0.02)
