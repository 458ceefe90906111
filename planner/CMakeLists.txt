hearth_library(hearth_planner
  SOURCES choice_program.cc device_split.cc draft_speed.cc expert_split.cc greedy_choice.cc
          layer_load.cc lending.cc norm_ranking.cc placement.cc speeds.cc
  PUBLIC hearth_memory hearth_neurons
  PRIVATE PkgConfig::CBC)

hearth_library(hearth_fit
  SOURCES fit/activity.cc fit/budget.cc fit/low_rank.cc fit/predictors.cc fit/table.cc
          fit/thresholds.cc
  PUBLIC hearth_planner
  PRIVATE Eigen3::Eigen)
