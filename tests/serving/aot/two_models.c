/* Uses two libraries in one C99 program, with threads, failures and a fork. It frees all that it gets. */
#define _POSIX_C_SOURCE 200809L
#include "first.h"
#include "second.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 40000 };
static float x[LARGE];

static void *use(void *model) {
    for (int n = 0; n < 60; n++) {
        first_scale_inputs in = {.x = {x, {n % 20 ? n : LARGE}}, .index = 0};
        first_scale_outputs out;
        assert(first_scale(model, &in, &out) == FIRST_OK && out.y.shape[0] == in.x.shape[0]);
        out.y.data[0] = -1; /* Each output has memory of its own. */
        assert(out.again.data[0] == 2 && out.again.data[out.y.shape[0] - 1] == 2 && out.picked == 2);
        first_scale_free(&out);
        first_scale_free(&out);
        in.index = LARGE;
        assert(first_scale(model, &in, &out) == FIRST_CHECK_FAILED && !out.y.data && strstr(first_error(), "40000"));
    }
    return NULL;
}

int main(void) {
    first_model *first, *none;
    second_model *second;
    pthread_t thread;
    int status;
    for (int k = 0; k < LARGE; k++) x[k] = 1;
    assert(first_create("first.weights", 3, &first) == FIRST_OK);
    assert(second_create("second.weights", 2, &second) == SECOND_OK);
    assert(first_create("first.h", 3, &none) == FIRST_BAD_WEIGHTS && !none && !*second_error());
    assert(!pthread_create(&thread, NULL, use, first));
    use(first);
    pthread_join(thread, NULL);

    if (!fork()) {
        use(first);
        first_destroy(first);
        second_destroy(second);
        execlp("true", "true", (char *)NULL); /* The stacks of the parent's threads would count as leaks. */
    }
    assert(wait(&status) > 0 && status == 0);

    second_scale_inputs in = {.x = {x, {LARGE}}, .index = 1};
    second_scale_outputs out;
    assert(second_scale(second, &in, &out) == SECOND_OK && second_save(second, "saved.weights") == SECOND_OK);
    first_destroy(first);
    second_destroy(second);
    assert(out.y.data[LARGE - 1] == 3); /* It outlives its instance. */
    second_scale_free(&out);
    return 0;
}
