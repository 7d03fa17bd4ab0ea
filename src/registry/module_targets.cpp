#include <halftape/halftape.h>

#include "registry/arguments.h"
#include "registry/targets.h"

namespace halftape::config {
namespace {

Size2d size2d(const Config& size) {
  if (!size.is_list()) return size.as<Count>();
  const auto both = size.as<std::vector<Count>>();
  if (both.size() != 2) refuse_at(size, "expected a number, or [height, width]");
  return {both[0], both[1]};
}

nn::Conv2dModuleOptions conv_options(Arguments& args) {
  return {size2d(args.get<Config>("stride", 1)), size2d(args.get<Config>("padding", 0)),
          args.get("bias", true), size2d(args.get<Config>("dilation", 1)), args.get<Count>("groups", 1)};
}

template <class Pool>
Pool make_pool(Arguments& args) {
  const auto kernel = args.get<Config>("kernel_size");
  return Pool(size2d(kernel), {size2d(args.get("stride", kernel)), size2d(args.get<Config>("padding", 0))});
}

Shape read_normalized_shape(Arguments& args) {
  const auto shape = args.get<Config>("normalized_shape");
  return shape.is_list() ? Shape(shape.as<std::vector<Count>>()) : Shape{shape.as<Count>()};
}

nn::LayerNorm make_layer_norm(Arguments& args) {
  const Shape shape = read_normalized_shape(args);
  nn::LayerNormModuleOptions options;
  args.read("eps", options.eps);
  args.read("elementwise_affine", options.elementwise_affine);
  args.read("bias", options.bias);
  return nn::LayerNorm(shape, options);
}

nn::RMSNorm make_rms_norm(Arguments& args) {
  const Shape shape = read_normalized_shape(args);
  nn::RmsNormModuleOptions options;
  args.read("eps", options.eps);
  args.read("elementwise_affine", options.elementwise_affine);
  return nn::RMSNorm(shape, options);
}

nn::GELU make_gelu(Arguments& args) {
  auto approximation = GeluApproximation::none;
  read_choice(args, "approximate", {"none", "tanh"}, approximation);
  return nn::GELU(approximation);
}

nn::TransformerEncoderLayer make_encoder_layer(Arguments& args) {
  nn::TransformerEncoderLayerOptions options;
  args.read("dim_feedforward", options.dim_feedforward);
  args.read("dropout", options.dropout);
  args.read("activation_dropout", options.activation_dropout);
  read_activation(args, options.activation);
  args.read("layer_norm_eps", options.layer_norm_eps);
  args.read("norm_first", options.norm_first);
  args.read("bias", options.bias);
  args.read("is_causal", options.is_causal);
  return {args.get<Count>("d_model"), args.get<Count>("nhead"), options};
}

nn::Sequential make_sequential(Arguments& args) {
  nn::Sequential layers;
  for (const auto& layer : args.get<std::vector<std::shared_ptr<nn::Module>>>("_args_"))
    layers.push_back(layer);
  return layers;
}

nn::Conv1d make_conv1d(Arguments& args) {
  return {args.get<Count>("in_channels"),
          args.get<Count>("out_channels"),
          args.get<Count>("kernel_size"),
          {args.get<Count>("stride", 1), args.get<Count>("padding", 0), args.get("bias", true),
           args.get<Count>("dilation", 1), args.get<Count>("groups", 1)}};
}

nn::ConvTranspose2d make_conv_transpose2d(Arguments& args) {
  const auto [stride, padding, bias, dilation, groups] = conv_options(args);
  return {args.get<Count>("in_channels"),
          args.get<Count>("out_channels"),
          size2d(args.get<Config>("kernel_size")),
          {stride, padding, size2d(args.get<Config>("output_padding", 0)), bias, dilation, groups}};
}

nn::Upsample make_upsample(Arguments& args) {
  InterpolateOptions options;
  if (const auto size = args.get<Config>("size", std::nullopt); !size.is_null()) options.size = size2d(size);
  if (const auto scale = args.get<Config>("scale_factor", std::nullopt); !scale.is_null())
    options.scale_factor = scale.as<double>();
  read_choice(args, "mode", {"nearest", "bilinear"}, options.mode);
  args.read("align_corners", options.align_corners);
  return nn::Upsample(options);
}

template <class Norm>
Norm make_batch_norm(Arguments& args) {
  return Norm(args.get<Count>("num_features"),
              {args.get("eps", 1e-5), args.get("momentum", 0.1), args.get("affine", true),
               args.get("track_running_stats", true)});
}

nn::GroupNorm make_group_norm(Arguments& args) {
  return {args.get<Count>("num_groups"),
          args.get<Count>("num_channels"),
          {args.get("eps", 1e-5), args.get("affine", true)}};
}

template <class Layers>
Layers make_recurrent(Arguments& args) {
  return {args.get<Count>("input_size"),
          args.get<Count>("hidden_size"),
          {args.get<Count>("num_layers", 1), args.get("bias", true), args.get("batch_first", false),
           args.get("dropout", 0.0), args.get("bidirectional", false)}};
}

template <class Layer>
Layer make_plain(Arguments&) {
  return {};
}

}  // namespace

Targets module_targets() {
  return {
      {"halftape.nn.Linear",
       [](Arguments& args) {
         return nn::Linear{
             args.get<Count>("in_features"), args.get<Count>("out_features"), {args.get("bias", true)}};
       }},
      {"halftape.nn.LazyLinear",
       [](Arguments& args) {
         return nn::LazyLinear(args.get<Count>("out_features"), {args.get("bias", true)});
       }},
      {"halftape.nn.Conv2d",
       [](Arguments& args) {
         return nn::Conv2d(args.get<Count>("in_channels"), args.get<Count>("out_channels"),
                           size2d(args.get<Config>("kernel_size")), conv_options(args));
       }},
      {"halftape.nn.LazyConv2d",
       [](Arguments& args) {
         return nn::LazyConv2d(args.get<Count>("out_channels"), size2d(args.get<Config>("kernel_size")),
                               conv_options(args));
       }},
      {"halftape.nn.MaxPool2d", make_pool<nn::MaxPool2d>},
      {"halftape.nn.AvgPool2d", make_pool<nn::AvgPool2d>},
      {"halftape.nn.Flatten",
       [](Arguments& args) { return nn::Flatten(args.get("start_dim", 1), args.get("end_dim", -1)); }},
      {"halftape.nn.Embedding",
       [](Arguments& args) {
         return nn::Embedding(args.get<Count>("num_embeddings"), args.get<Count>("embedding_dim"));
       }},
      {"halftape.nn.LayerNorm", make_layer_norm},
      {"halftape.nn.RMSNorm", make_rms_norm},
      {"halftape.nn.Dropout", [](Arguments& args) { return nn::Dropout(args.get("p", 0.5)); }},
      {"halftape.nn.ReLU", make_plain<nn::ReLU>},
      {"halftape.nn.GELU", make_gelu},
      {"halftape.nn.MultiheadAttention",
       [](Arguments& args) {
         return nn::MultiheadAttention(args.get<Count>("embed_dim"), args.get<Count>("num_heads"),
                                       {args.get("dropout", 0.0), args.get("bias", true)});
       }},
      {"halftape.nn.TransformerEncoderLayer", make_encoder_layer},
      {"halftape.nn.Sequential", make_sequential},
      {"halftape.nn.Conv1d", make_conv1d},
      {"halftape.nn.ConvTranspose2d", make_conv_transpose2d},
      {"halftape.nn.AdaptiveAvgPool2d",
       [](Arguments& args) { return nn::AdaptiveAvgPool2d(size2d(args.get<Config>("output_size"))); }},
      {"halftape.nn.Upsample", make_upsample},
      {"halftape.nn.BatchNorm1d", make_batch_norm<nn::BatchNorm1d>},
      {"halftape.nn.BatchNorm2d", make_batch_norm<nn::BatchNorm2d>},
      {"halftape.nn.GroupNorm", make_group_norm},
      {"halftape.nn.LSTM", make_recurrent<nn::LSTM>},
      {"halftape.nn.GRU", make_recurrent<nn::GRU>},
      {"halftape.nn.LeakyReLU",
       [](Arguments& args) { return nn::LeakyReLU(args.get("negative_slope", 0.01)); }},
      {"halftape.nn.Softplus",
       [](Arguments& args) {
         return nn::Softplus({args.get("beta", 1.0), args.get("threshold", 20.0)});
       }},
      {"halftape.nn.SiLU", make_plain<nn::SiLU>},
      {"halftape.nn.Sigmoid", make_plain<nn::Sigmoid>},
      {"halftape.nn.Tanh", make_plain<nn::Tanh>},
      {"halftape.nn.Identity", make_plain<nn::Identity>},
  };
}

}  // namespace halftape::config
