// Trains and tests LeNet on MNIST's four IDX files, unpacked, with no Python. From the root of the repository:
//
//   python examples/cpp/export_lenet.py build/model
//   tensorgraph compile build/model --name lenet --out build
//   c++ -O2 examples/cpp/train_lenet.cpp -Ibuild -Lbuild -llenet -Wl,-rpath,'$ORIGIN' -o build/train_lenet
//   build/train_lenet MNIST_FOLDER build/lenet.weights 2 build/trained.weights
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "lenet.h"

using Bytes = std::vector<uint8_t>;
constexpr int64_t SIDE = 28, PIXELS = SIDE * SIDE, BATCH = 64;

// The items of an IDX file of bytes: images if it has three axes, and labels if it has one.
Bytes read_idx(const std::string &path, int rank) {
    std::ifstream file(path, std::ios::binary);
    if (!file)
        throw std::runtime_error("Cannot read " + path + ". If you have it as a .gz file, unpack that with gunzip.");
    Bytes data(std::istreambuf_iterator<char>(file), {});
    auto word = [&](int k) {
        return (int64_t)data[4 * k] << 24 | data[4 * k + 1] << 16 | data[4 * k + 2] << 8 | data[4 * k + 3];
    };
    int64_t header = 4 + 4 * rank, size = data.size();
    if (size <= header || word(0) != 0x800 + rank || size - header != word(1) * (rank == 3 ? PIXELS : 1))
        throw std::runtime_error(path + " is not a whole, unpacked IDX file of " +
                                 (rank == 3 ? "28x28 images." : "labels."));
    return Bytes(data.begin() + header, data.end());
}

struct Digits {
    Bytes images, labels;
    int64_t count;

    explicit Digits(const std::string &stem)
        : images(read_idx(stem + "-images-idx3-ubyte", 3)), labels(read_idx(stem + "-labels-idx1-ubyte", 1)),
          count(labels.size()) {
        if (images.size() != labels.size() * PIXELS)
            throw std::runtime_error(stem + " has not one label for each image.");
    }
};

void check(lenet_status status) {
    if (status != LENET_OK) throw std::runtime_error(lenet_error());
}

// One pass in a random order. Gives the mean loss.
double train(lenet_model *model, const Digits &digits, std::mt19937 &random) {
    std::vector<int64_t> order(digits.count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    Bytes images(BATCH * PIXELS), labels(BATCH);
    double total = 0;
    for (int64_t start = 0; start < digits.count; start += BATCH) {
        int64_t n = std::min(BATCH, digits.count - start);
        for (int64_t k = 0; k < n; k++) {
            std::copy_n(&digits.images[order[start + k] * PIXELS], PIXELS, &images[k * PIXELS]);
            labels[k] = digits.labels[order[start + k]];
        }
        lenet_train_inputs in = {{images.data(), {n, SIDE, SIDE}}, {labels.data(), {n}}};
        lenet_train_outputs out;
        check(lenet_train(model, &in, &out));
        total += out.loss * n;
    }
    return total / digits.count;
}

double accuracy(lenet_model *model, const Digits &digits) {
    int64_t right = 0;
    for (int64_t start = 0; start < digits.count; start += BATCH) {
        int64_t n = std::min(BATCH, digits.count - start);
        lenet_classify_inputs in = {{&digits.images[start * PIXELS], {n, SIDE, SIDE}}};
        lenet_classify_outputs out;
        check(lenet_classify(model, &in, &out));
        for (int64_t k = 0; k < n; k++) right += out.digits.data[k] == digits.labels[start + k];
        lenet_classify_free(&out);
    }
    return double(right) / digits.count;
}

int main(int argc, char **argv) try {
    int epochs;
    if (argc < 4 || argc > 5 || std::sscanf(argv[3], "%d", &epochs) != 1)
        throw std::runtime_error("Usage: train_lenet MNIST_FOLDER WEIGHTS EPOCHS [TRAINED_WEIGHTS]");
    Digits training(std::string(argv[1]) + "/train"), test(std::string(argv[1]) + "/t10k");
    lenet_model *created;
    check(lenet_create(argv[2], 0, &created));
    std::unique_ptr<lenet_model, decltype(&lenet_destroy)> model(created, lenet_destroy);
    std::mt19937 random(0);
    for (int epoch = 1; epoch <= epochs; epoch++)
        std::printf("epoch %d: loss %.4f\n", epoch, train(model.get(), training, random));
    std::printf("test accuracy: %.4f\n", accuracy(model.get(), test));
    if (argc == 5) check(lenet_save(model.get(), argv[4]));
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
