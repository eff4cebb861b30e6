/* What `tensorgraph compile` says about a model, and the functions that its public ones call.
 *
 * Every public name has an underscore and none of these has, so they cannot collide.
 */
#include <stddef.h>
#include <stdint.h>

typedef int TgEntry(int64_t *status, void *unused, void *table, void **arguments, void *call);

/* An input or an output: a member of the caller's struct. */
typedef struct {
    const char *name, *type;
    size_t offset;
    int itemsize, rank;
    const int64_t *dims; /* -1 - k stands for the k-th run-time size. */
    int argument;        /* Where the program leaves an output, or -1 - k for the k-th block that it returns. */
} TgTensor;

typedef struct {
    enum { TgInput, TgVariable, TgSize, TgConstant, TgResult } kind;
    size_t index; /* Of the last two, the offset among all such. */
} TgArgument;

/* Some text of a message, and then the value that follows it. */
typedef struct {
    const char *text;
    char kind; /* As in NumPy for an array, 'n' for a number, ' ' for none, and 0 at the end of the message. */
    int itemsize, rank;
} TgPiece;

typedef struct {
    int status;
    const TgPiece *pieces;
} TgSite;

typedef struct {
    const char *key;
    TgEntry *program;
    int inputCount, outputCount, argumentCount, sizeCount, writes;
    size_t resultBytes, structBytes;
    const TgTensor *inputs, *outputs;
    const TgArgument *arguments;
    const TgSite *sites;
} TgSignature;

typedef struct {
    const char *name, *type;
    uint64_t bytes;
} TgWeight;

/* Generated. */
extern const TgWeight tgWeights[];
extern const int tgWeightCount;
extern const char tgConstants[];
const char *tgMissingFeature(void);
TgEntry tgRuntime;

/* In library.c. */
int tgCreate(const char *path, int threads, void **model);
void tgDestroy(void *model);
int tgSave(void *model, const char *path);
int tgCall(void *model, const TgSignature *signature, const void *inputs, void *outputs);
void tgFree(const TgSignature *signature, void *outputs);
const char *tgError(void);
