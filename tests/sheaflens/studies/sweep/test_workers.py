"""Clusters on this machine's loopback address."""

import os
import shutil
import threading

import pytest
from distributed import Client, LocalCluster, get_worker
from sweep_tables import assert_same_within_rounding, cells_in, table

import sheaflens as sl
from sheaflens.studies.sweep import reader, workers
from sheaflens.studies.sweep.ledger import Ledger

pytestmark = pytest.mark.usefixtures("no_plots")


def local_cluster(*, processes):
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    return LocalCluster(
        n_workers=2, threads_per_worker=1, protocol="tcp", processes=processes, **local
    )


def after_the_first_record(monkeypatch, act):
    once, record = [act], Ledger.record

    def record_then_act(*arguments):
        record(*arguments)
        while once:
            once.pop()()

    monkeypatch.setattr(Ledger, "record", record_then_act)
    return once


@pytest.mark.thorough
def test_a_lost_worker_costs_nothing_and_another_version_is_refused(
    config, unbroken, tmp_path, monkeypatch
):
    with local_cluster(processes=True) as cluster:
        address, victim = cluster.scheduler_address, cluster.workers[0].pid
        waiting = after_the_first_record(monkeypatch, lambda: os.kill(victim, 9))
        sl.sweep(config, tmp_path / "out", scheduler=address)
        assert not waiting
        assert_same_within_rounding(tmp_path / "out", unbroken)

        def age():
            import sheaflens.version

            sheaflens.version.VERSION = "0.0.1"

        with Client(address) as client:
            client.run(age, workers=[cluster.workers[1].worker_address])
        with pytest.raises(sl.InputError, match=r"has sheaflens 0\.0\.1.*same version"):
            sl.sweep(config, tmp_path / "other", scheduler=address)


def test_a_lost_scheduler_is_one_line_and_its_cells_are_kept(
    config, unbroken, tmp_path, monkeypatch
):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 2)
    with local_cluster(processes=False) as cluster:
        after_the_first_record(monkeypatch, cluster.close)
        with pytest.raises(sl.InputError, match=r"scheduler .* was lost"):
            sl.sweep(config, tmp_path, scheduler=cluster.scheduler_address)
    assert 0 < cells_in(tmp_path) < 96
    sl.sweep(config, tmp_path)
    assert table(tmp_path) == table(unbroken)


@pytest.fixture(scope="module")
def two_models(model_folder, pairs_file, tmp_path_factory):
    copy = shutil.copytree(model_folder, tmp_path_factory.mktemp("models") / "copy")
    return sl.SweepConfig([model_folder, copy], pairs_file, layers=[1, 2], k=16, seeds=[0, 1])


@pytest.mark.parametrize("workers_can_load", [True, False])
def test_each_worker_runs_a_model_if_it_can(two_models, tmp_path, monkeypatch, workers_can_load):
    sl.sweep(two_models, tmp_path / "here")
    load, loaders, one_at_a_time = reader.load_model, [], threading.Lock()

    def watched(name, **options):
        on_worker = threading.current_thread() is not threading.main_thread()
        if on_worker and not workers_can_load:
            raise OSError("no such folder")
        loaders.append(get_worker().address if on_worker else "here")
        with one_at_a_time:  # these workers share a process, and transformers loads through globals
            return load(name, **options)

    monkeypatch.setattr(reader, "load_model", watched)
    with local_cluster(processes=False) as cluster:
        sl.sweep(two_models, tmp_path / "out", scheduler=cluster.scheduler_address)
        addresses = {worker.address for worker in cluster.workers.values()}
        assert not any(hasattr(worker, "sheaflens_desk") for worker in cluster.workers.values())
    assert set(loaders) == (addresses if workers_can_load else {"here"})
    assert_same_within_rounding(tmp_path / "out", tmp_path / "here")
    assert sl.load(tmp_path / "out").answers["comparison.copy"].outcome == "no"
