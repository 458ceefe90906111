hearth_library(hearth_plan
  SOURCES card_split.cc context.cc cpu_assignment.cc draft_plan.cc expert_plan.cc expert_usage.cc
          idle_options.cc
          long_steps.cc options.cc plan.cc profile_store.cc
  PUBLIC hearth_engine hearth_link hearth_planner)
