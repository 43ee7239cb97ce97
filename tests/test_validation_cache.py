from validation.cache import fingerprint


def test_new_simulator_code_is_not_judged_by_old_results(tmp_path):
    def after_writing(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return fingerprint(tmp_path)

    first = after_writing("simulate/trainers/flow.py", "step = 1")
    assert after_writing("bayes/posterior.py", "order = 2") == first
    second = after_writing("simulate/trainers/flow.py", "step = 2")
    assert len({first, second, after_writing("models/forward.py", "")}) == 3
