"""The memory of the machine."""

from maskwright.runtime.memory import _control_group_headroom


def test_a_containers_limit_counts_and_its_file_cache_does_not(tmp_path):
    files = {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/memory.max": "1000\n",
        "sys/fs/cgroup/job/memory.current": "700\n",
        "sys/fs/cgroup/job/memory.stat": "anon 400\ninactive_file 200\nactive_file 100\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/step/memory.current": "700\n",
        "sys/fs/cgroup/job/step/memory.stat": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="ascii")
    assert _control_group_headroom(tmp_path) == [600]
