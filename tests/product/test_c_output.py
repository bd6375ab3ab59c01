import subprocess
import sys

import numpy as np
import pytest
from support import needs
from support.c_programs import CProgram
from support.text_onnx import layer, layer_feeds, lookup, parsed, saved

import planish

FIBONACCI = """g (float[4] x, int64 n) => (float[4] a, float[4] b) {
    a, b = Loop(n, , x, x) <body =
    step (int64 i, bool go, float[4] p, float[4] q) => (bool on, float[4] r, float[4] s) {
        on = Identity(go)  r = Identity(q)  s = Add(p, q) }> }"""
NONZERO = "g (float[6] x) => (int64[1,K] y) { y = NonZero(x) }"

TWO_MODELS = r"""
#include "lookup.h"
#include "layer.h"
#define EXPECT(condition) if (!(condition)) return __LINE__

static void *weights(const char *path, size_t bytes) {
    void *data = 0;
    FILE *file = fopen(path, "rb");
    if (posix_memalign(&data, PLANISH_ALIGNMENT, bytes) || fread(data, 1, bytes, file) != bytes) abort();
    fclose(file);
    return data;
}

int main(int count, char **arguments) {
    int64_t ids[2] = {3, 10};
    float gain[8] = {1, 1, 1, 1, 2, 2, 2, 2}, zeros[16] = {0};
    planish_tensor in[2] = {{ids, {2}}, {gain, {3, 4}}}, row = {zeros, {1, 16}}, out;
    planish_context first, second;
    void *a = weights(arguments[1], LOOKUP_WEIGHTS_BYTES), *b = weights(arguments[count - 1], LAYER_WEIGHTS_BYTES);
    EXPECT(lookup_open(&first, b, LOOKUP_WEIGHTS_BYTES, 1) == PLANISH_BAD_WEIGHTS);
    EXPECT(lookup_run(&first, in, &out) == PLANISH_BAD_ARGUMENT);
    EXPECT(lookup_open(&first, (char *)a + 4, LOOKUP_WEIGHTS_BYTES, 1) == PLANISH_BAD_ARGUMENT);
    EXPECT(!lookup_open(&first, a, LOOKUP_WEIGHTS_BYTES, 1) && !layer_open(&second, b, LAYER_WEIGHTS_BYTES, 0));
    EXPECT(lookup_run(&first, in, &out) == PLANISH_BAD_SHAPE && strstr(first.error, "'ids'"));
    in[1].shape[0] = 2;
    EXPECT(lookup_run(&first, in, &out) == PLANISH_BAD_INDEX && !out.data);
    puts(first.error);
    ids[1] = 9;
    EXPECT(!lookup_run(&first, in, &out) && out.shape[0] == 2 && ((float *)out.data)[7] == 78);
    free(out.data);
    EXPECT(!layer_run(&second, &row, &out) && out.shape[1] == 24 && ((float *)out.data)[23] == 0);
    free(out.data);
    lookup_close(&first);
    layer_close(&second);
    free(a);
    free(b);
    return 0;
}
"""

FORKING = r"""
#include "model.h"
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static float x[4000 * 16];

static int has_workers(void) { /* the kernel gives this folder two links, and one for each thread */
    struct stat status;
    return !stat("/proc/self/task", &status) && status.st_nlink > 3;
}

static int run(planish_context *context) {
    planish_tensor in = {x, {4000, 16}}, out;
    return model_run(context, &in, &out) || ((float *)out.data)[4000 * 200 - 1] != 0 || !has_workers();
}

int main(int count, char **arguments) {
    planish_context context;
    void *weights = 0;
    int status;
    FILE *file = fopen(arguments[count - 1], "rb");
    if (posix_memalign(&weights, PLANISH_ALIGNMENT, MODEL_WEIGHTS_BYTES)) return 1;
    if (fread(weights, 1, MODEL_WEIGHTS_BYTES, file) != MODEL_WEIGHTS_BYTES) return 2;
    if (model_open(&context, weights, MODEL_WEIGHTS_BYTES, 2) || run(&context)) return 3;
    if (!fork()) {
        alarm(60);
        _exit(run(&context));
    }
    return wait(&status) < 0 || status ? 4 : 0;
}
"""


def test_it_computes_what_python_does_at_every_size(tmp_path):
    program = planish.compile(layer(width=200), threads=2)
    built = CProgram.of(program, tmp_path)
    for rows in (0, 1, 1000):
        np.testing.assert_array_equal(built(layer_feeds(rows).values())[0], program(**layer_feeds(rows)), strict=True)
    assert built.start().stdout.startswith("y f32[1,200]")
    assert "the input 'x' must be f32[N,16]" in built.attempt([np.ones((2, 16))]).stderr


def test_sizes_that_come_from_data(tmp_path):
    built = CProgram.of(planish.compile(parsed(NONZERO)), tmp_path)
    assert built([np.float32([0, 1, 0, 2, 3, 0])])[0].tolist() == [[1, 3, 4]]


def test_a_seed_draws_what_it_does_in_python(tmp_path):
    program = planish.compile(parsed("g (float[9] x) => (float[9] y) { y = RandomNormalLike(x) }"))
    built, x = CProgram.of(program, tmp_path), np.zeros(9, np.float32)
    np.testing.assert_array_equal(built([x], "-s", "5")[0], program.run({"x": x}, seed=5)["y"])
    assert not np.array_equal(built([x])[0], built([x])[0])


def test_two_models_in_one_program_give_error_codes_and_leak_nothing(cli, tmp_path):
    for name, model in [("lookup", lookup()), ("layer", layer())]:
        assert (
            cli("build", saved(model, tmp_path / "m.onnx"), "--format", "c", "-o", tmp_path, "--name", name).status == 0
        )
    (tmp_path / "two.c").write_text(TWO_MODELS)
    built = CProgram(tmp_path, main="two.c", flags=["-D_POSIX_C_SOURCE=200112L", "-fsanitize=address,undefined"])
    done = built.start(tmp_path / "lookup.weights", tmp_path / "layer.weights")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "Gather 'embed': index 10 is out of range for an axis of 10 elements\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_forked_child_starts_workers_of_its_own(cli, tmp_path):
    assert cli("build", saved(layer(width=200), tmp_path / "m.onnx"), "--format", "c", "-o", tmp_path).status == 0
    (tmp_path / "fork.c").write_text(FORKING)
    built = CProgram(tmp_path, main="fork.c", flags=["-D_POSIX_C_SOURCE=200112L"])
    assert built.start(tmp_path / "model.weights").returncode == 0


@pytest.mark.parametrize("cpu", [None, "cortex-a53"])
def test_the_static_form_needs_only_memcpy(tmp_path, cpu):
    keywords, feeds = {"inputs": {"x": "f32[300,16]"}, "fusion": "none"}, layer_feeds(300)
    built = CProgram.of(planish.compile(layer(), cpu=cpu, **keywords), tmp_path, static=True)
    np.testing.assert_allclose(built(feeds.values())[0], planish.compile(layer(), **keywords)(**feeds), atol=1e-5)
    needed = subprocess.check_output([needs.program("nm"), "-u", "-j", tmp_path / "model.o"], text=True).split()
    assert {name.removeprefix("_") for name in needed} <= {"memcpy", "memset"}


def test_the_static_form_runs_loops(tmp_path):
    built = CProgram.of(planish.compile(parsed(FIBONACCI)), tmp_path, static=True)
    assert [x[0] for x in built([np.ones(4, np.float32), np.int64(9)])] == [55, 89]


def test_the_static_form_refuses_sizes_from_data(tmp_path):
    with pytest.raises(planish.PlanishError, match="--static cannot be used"):
        CProgram.of(planish.compile(parsed(NONZERO)), tmp_path, static=True)
