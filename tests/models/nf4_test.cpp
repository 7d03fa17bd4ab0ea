#include <halftape/homes.h>

#include <cstring>

#include "support/language_models.h"

namespace halftape::train {
namespace {

HT_DEVICE_SUITE(Nf4);

TEST_P(Nf4, HasTheCodesAndValuesOfBitsandbytes) {
  const StateDict expected = io::load_safetensors(fixtures / "nf4.safetensors");
  const Nf4Matrix matrix(expected.at("matrix").to(device()));
  const auto bytes = matrix.bytes().to_vector<std::uint8_t>();
  std::size_t at = 0;
  for (const std::string name : {"codes", "scale_codes", "group_scales", "mean", "levels", "scale_levels"}) {
    const Tensor& theirs = expected.at(name);
    const Tensor ours = zeros_like(theirs);
    ASSERT_LE(at + ours.nbytes(), bytes.size());
    std::memcpy(ours.data_ptr(), &bytes[at], ours.nbytes());
    at += (ours.nbytes() + 3) / 4 * 4;
    // The mean is summed in another order, and bitsandbytes works out the scales' levels in FP32.
    const bool exact = theirs.dtype() == DType::u8 || name == "levels";
    EXPECT_TRUE(exact ? same_bits({ours}, {theirs}) : close_to(ours, theirs, 3e-7)) << name;
  }
  EXPECT_EQ(at, bytes.size());
  const Tensor decoded = matrix.decode();
  EXPECT_TRUE(close_to(slice(decoded, 0, -8, decoded.size(0)), expected.at("decoded_last_rows"), 3e-7));
  EXPECT_THAT(values_of(slice(decoded, 0, 5, 7)), Each(0));
  for (const DType dtype : {DType::f16, DType::bf16})
    EXPECT_TRUE(same_bits({matrix.decode(dtype)}, {decoded.to(dtype)}));
}

TEST(Nf4Pieces, GiveTheBytesOfTheWhole) {
  const Tensor values = randn({4500, 127});
  std::int64_t pieces = 0;
  const Nf4Matrix in_pieces(values.shape(), Device::cpu(), [&](std::int64_t begin, std::int64_t end) {
    ++pieces;
    return slice(values, 0, begin, end);
  });
  EXPECT_EQ(pieces, 2);
  EXPECT_TRUE(same_bits({in_pieces.bytes()}, {Nf4Matrix(reshape(values, {1, -1})).bytes()}));
  EXPECT_LT(8.0 * in_pieces.bytes().nbytes() / values.numel(), 4.15);
  EXPECT_ERROR(Nf4Matrix(ones({4})), "expected a matrix");
  EXPECT_ERROR(Nf4Matrix(ones({2, 2}, {DType::i32})), "expected a floating type");
}

TEST_P(Nf4, ALayerComputesWithItsDecodedWeightAndKeepsNone) {
  nn::Linear layer(96, 64);
  layer.to(device());
  EXPECT_ERROR(layer.quantize_nf4(), "freeze it");
  const Tensor decoded = Nf4Matrix(layer.weight().set_requires_grad(false)).decode();
  layer.quantize_nf4();
  EXPECT_EQ(layer.state_dict().at("weight").dtype(), DType::u8);
  const Tensor x = wave({3, 96}, 0).to(DType::f32).to(device()).set_requires_grad();
  const auto results = [&](const Tensor& y) {
    Tensors all = grad({sum(y * y)}, {x, layer.bias()});
    all.push_back(y.detach());
    return all;
  };
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Autocast scope({.dtype = dtype, .enabled = is_half(dtype), .cache = false});
    const Tensors expected = results(linear(x, decoded, layer.bias()));
    for (const bool checkpointed : {false, true}) {
      layer.set_checkpointed(checkpointed);
      set_home(layer.weight(), !checkpointed ? Home::device : device().is_cuda() ? Home::host : Home::file);
      const std::size_t before = live_bytes();
      const Tensor y = layer(x);
      EXPECT_LT(live_bytes() - before, decoded.nbytes() / 8);
      EXPECT_TRUE(same_bits(results(y), expected));
    }
  }
}

TEST(Nf4Model, IsItsFolderWithTheBlocksMatricesRounded) {
  for (const std::string family : {"llama_biased", "gpt2"}) {
    SCOPED_TRACE(family);
    const auto quantized = load_model(model_fixtures / family, {.quantize = Quantization::nf4});
    const auto rounded = load_model(model_fixtures / family, {.frozen = true});
    for (const auto& [name, tensor] : rounded->state_dict()) {
      const bool is_packed = tensor.dim() == 2 && name.starts_with(rounded->blocks_name() + '.');
      EXPECT_EQ(quantized->state_dict().at(name).dtype() == DType::u8, is_packed) << name;
    }
    for (const auto& [name, tensor] : rounded->to(DType::f32).state_dict()) {
      if (quantized->state_dict().at(name).dtype() == DType::u8) tensor.copy_(Nf4Matrix(tensor).decode());
    }
    EXPECT_ERROR(save_model(*quantized, ScratchFolder().path()), "a quantised model cannot be saved");

    const Batch batch = reference_batch(expected_of(family), 0);
    const auto results = [&](LanguageModel& model) {
      load_adapter(model, model_fixtures / family / "adapter");
      Tensors trained = model.parameters();
      std::erase_if(trained, [](const Tensor& parameter) { return !parameter.requires_grad(); });
      return grad({model.loss(batch)}, trained);
    };
    EXPECT_TRUE(same_bits(results(*quantized), results(*rounded)));
    EXPECT_ERROR(merge_lora(*quantized), "is quantised");
  }
}

TEST_P(Nf4, AStepIsAGraphAndADryRun) {
  const ScriptedMemory with_cache(device(), true);
  const auto weights_after = [&](bool graphed) {
    manual_seed(1);
    nn::Linear layer(Nf4Matrix(randn({8, 16}, on())));
    add_lora(layer, {.rank = 2});
    const Tensors trained{layer.parameters()[1], layer.parameters()[2]};
    optim::SGD optimizer(trained, {.lr = 0.1});
    const Tensor x = randn({3, 16}, trainable());
    const auto step = [&] {
      linear_cross_entropy(layer(x), ones({5, 8}, on()) * reshape(arange(5, on()), {5, 1}) / 64,
                           zeros({3}, on(DType::i64)), {.slice_classes = 2})
          .backward();
      optimizer.step();
      optimizer.zero_grad();
      x.set_grad({});
    };
    EXPECT_GT(dry_run(step, {.device = device()}).peak_bytes, 0);
    StepGraph graph(step, device());
    for (int i = 0; i < 4; ++i) graphed ? graph() : step();
    EXPECT_EQ(graph.stats().replays > 0, graphed && device().is_cuda());
    return Tensors{trained[0].detach().to(Device::cpu()).clone(),
                   trained[1].detach().to(Device::cpu()).clone()};
  };
  EXPECT_TRUE(same_bits(weights_after(true), weights_after(false)));
}

}  // namespace
}  // namespace halftape::train
